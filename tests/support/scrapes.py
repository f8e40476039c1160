"""A server's /metrics, as prometheus-client parses it."""

from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from support.processes import PATIENCE, wait_until


class Scrape:
    """`scrape("name", label="value")` adds up the samples that match, or is None for none."""

    def __init__(self, url, prefix="hostless"):
        with urlopen(f"{url}/metrics", timeout=PATIENCE) as page:
            self.text = page.read().decode()
        self.prefix = prefix
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def select(self, name, **labels):
        named = (sample for sample in self.samples if sample.name == f"{self.prefix}:{name}")
        return [sample for sample in named if sample.labels.items() >= labels.items()]

    def __call__(self, name, **labels):
        values = [sample.value for sample in self.select(name, **labels)]
        return sum(values) if values else None


def scrape_when(url, condition, what="a figure in the metrics"):
    return wait_until(lambda: condition(scrape := Scrape(url)) and scrape, what)
