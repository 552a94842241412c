from visoc.cli import main

main()
