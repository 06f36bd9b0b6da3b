import pytest
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from tests.support.bill import bill_usd, twin_bill_usd
from warmline.sdk import worker
from warmline.store.api_traffic import api_totals


def figures(reader):
    [resource] = reader.get_metrics_data().resource_metrics
    return {
        (metric.name, *point.attributes.values()): point.value
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
        if point.value or not point.attributes
    }


def live(world):
    agent = world.agent(system="One")
    world.sleep(480)
    agent.answer("Use build.")
    agent.options["system"] = "Two"
    agent.answer("Use build.")
    world.sleep(3 * 3600)


@pytest.mark.slow
def test_a_process_publishes_its_own_figures_and_they_match_the_bills(world, monkeypatch):
    live(world)
    worker.current_worker().close()
    worker.restart()
    world.api.calls.clear()
    provider = MeterProvider([reader := InMemoryMetricReader()], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "get_meter", provider.get_meter)
    worker._publish_metrics_once.cache_clear()
    live(world)

    found, calls = figures(reader), world.api.calls
    provider.shutdown()
    spent_usd = bill_usd(world.api.beats)
    assert found == {
        ("warmline.beats", "hit"): len(world.api.beats),
        ("warmline.collapses", "system_changed"): 1,
        ("warmline.stops", "not_worth_it"): 1,
        ("warmline.lost_beats",): 0,
        ("warmline.repair_dollars",): 0,
        ("warmline.spent_dollars",): pytest.approx(spent_usd),
        ("warmline.saved_dollars",): pytest.approx(
            twin_bill_usd(calls) - bill_usd(calls) + spent_usd
        ),
    }
    assert world.read(api_totals, world.now()).stops == {"not_worth_it": 2}
