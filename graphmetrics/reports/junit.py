"""The report as JUnit XML: a test case for the run, and one for each gate."""

from xml.etree import ElementTree as xml

import click

from graphmetrics.reports import sections, terminal
from graphmetrics.reports.cells import Json
from graphmetrics.reports.escaping import printable


def render(report: Json) -> str:
    gates = report["gates"]
    counts = {
        "tests": str(len(gates) + 1),
        "failures": str(sum(not gate["passed"] for gate in gates)),
        "errors": "0",
    }
    root = xml.Element("testsuites", counts)
    suite = xml.SubElement(root, "testsuite", counts, name=printable(sections.title(report)))
    properties = xml.SubElement(suite, "properties")
    for name, value in sections.facts(report).items():
        xml.SubElement(properties, "property", name=printable(name), value=printable(value))
    run = xml.SubElement(suite, "testcase", classname="graphmetrics", name="run")
    xml.SubElement(run, "system-out").text = click.unstyle(terminal.render(report))
    for gate in gates:
        case = xml.SubElement(
            suite, "testcase", classname="graphmetrics", name=printable(sections.gate_name(report, gate))
        )
        detail = printable(gate["detail"])
        if gate["passed"]:
            xml.SubElement(case, "system-out").text = detail
        else:
            failure = xml.SubElement(case, "failure", message=detail)
            failure.text = "\n".join([detail, *map(printable, gate["failed_classes"])])
    xml.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{xml.tostring(root, encoding="unicode")}\n'
