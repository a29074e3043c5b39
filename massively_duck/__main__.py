from massively_duck.cli.main import main

main()
