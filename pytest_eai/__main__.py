from pytest_eai.cli.main import main

raise SystemExit(main())
