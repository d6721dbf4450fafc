import sys

from khop.cli import main

sys.exit(main())
