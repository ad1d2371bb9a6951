endpoint:
  url: null              # an OpenAI-compatible server, such as http://localhost:8000/v1, or a list of them; for ttrl, one vLLM
  model: null
  key_env: OPENAI_API_KEY  # the environment variable that holds the key
  concurrency: 256       # requests at once, to each server
  timeout: 3600          # seconds per request, its wait in the server's queue included; null for no limit
  retries: 12            # for a passing fault, such as a 429, a 5xx or a dropped connection
  request: {}            # +endpoint.request.top_k=20 adds or changes a field; +endpoint.request.seed=null leaves one out
  same_model: true       # stop if another model answers under that name; false for a router
