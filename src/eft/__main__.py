from eft.cli import main

main()
