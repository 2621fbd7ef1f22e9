from drainlog.cli import main

main()
