def pytest_collectstart(collector):
    # nbval compares each result's text. Its HTML holds a layout, which varies with Graphviz.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)
