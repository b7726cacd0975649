from numawise.cli.main import main

main()
