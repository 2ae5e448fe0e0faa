"""After a run, lists each contender's time as a multiple of ivnet's, with any recorded error."""

from itertools import groupby


def pytest_terminal_summary(terminalreporter, config):
    results = [result for result in config._benchmarksession.benchmarks if result]
    for group, members in groupby(sorted(results, key=lambda r: r.group), lambda r: r.group):
        ivnet_first = sorted(members, key=lambda result: "ivnet" not in result.param)
        terminalreporter.section(group)
        for result in ivnet_first:
            seconds, extra_info = result.stats.median, result.extra_info or ""
            ratio = seconds / ivnet_first[0].stats.median
            terminalreporter.line(f"{result.param:40} {seconds:10.4f} s {ratio:8.2f}× {extra_info}")
