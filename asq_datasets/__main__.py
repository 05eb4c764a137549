from asq_datasets.cli.main import main

main()
