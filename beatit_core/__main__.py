from beatit_core.cli import main

raise SystemExit(main())
