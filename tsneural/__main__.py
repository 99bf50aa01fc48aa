from tsneural.cli import main

raise SystemExit(main())
