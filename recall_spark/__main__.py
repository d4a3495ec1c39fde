from recall_spark.cli.main import main

raise SystemExit(main())
