from depute.cli import main

main()
