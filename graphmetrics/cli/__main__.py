from graphmetrics.cli import main

main(prog_name="graphmetrics")
