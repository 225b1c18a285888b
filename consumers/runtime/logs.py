"""Log lines on stderr."""

import sys


def printable(text: str) -> str:
    """Escape control characters, so that text from records cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def tell(note: str) -> None:
    """Print a note for the user on stderr, which keeps stdout for results."""
    print(f"note: {printable(note)}", file=sys.stderr)


def configure_logs(level: str = "info", as_json: bool = False) -> None:
    """Send log lines from `level` up to stderr, with their time, as text or as JSON."""
    import structlog

    renderer = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), pad_event_to=0)
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
