"""`stream-nb check`: a trial of the config and the cluster, before `serve`."""

import json
from typing import Annotated

import typer

from stream_nb.errors import InputError

from ..runtime.logs import configure_logs, printable
from .options import ConfigFile


def check(
    config_file: ConfigFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Try all that `serve` will need. It changes nothing, and running workers are not disturbed."""
    from ..check.checks import run_checks
    from ..check.findings import Finding
    from ..config.loading import load_config

    configure_logs("warning")
    try:
        findings = run_checks(load_config(config_file))
        failure_status = 1
    except InputError as error:
        findings = iter([Finding("config", None, "failed", str(error))])
        failure_status = error.exit_status
    report = []
    for finding in findings:
        report.append(finding._asdict())
        if not as_json:
            what = " ".join(filter(None, (finding.check, finding.subject)))
            print(f"{finding.status:<12} {what}: {printable(finding.message)}", flush=True)
    failed = sum(line["status"] == "failed" for line in report)
    if as_json:
        print(json.dumps({"ok": not failed, "checks": report}, indent=2))
    else:
        print(f"{failed} failed." if failed else "Nothing failed.")
    raise typer.Exit(failure_status if failed else 0)
