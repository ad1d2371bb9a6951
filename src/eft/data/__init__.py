"""From search logs to training samples: discover, scan, select, write."""
