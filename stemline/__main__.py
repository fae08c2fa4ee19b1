import sys

from stemline.cli.main import main

sys.exit(main())
