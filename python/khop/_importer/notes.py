"""How an import tells its user what it chose, and what it doubts."""

import logging

_log = logging.getLogger("khop.import")
note = _log.info


def warn(text: str) -> None:
    _log.warning(f"warning: {text}")
