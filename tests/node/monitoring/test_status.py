import json
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from adapters.scan import Identity
from tests.node.running import HOST, Site, eventually
from tests.node.scans import tiny_scan
from tests.programs import free_port


def get(site, path):
    connection = HTTPConnection(HOST, site.settings.monitoring.port, timeout=60)
    connection.request("GET", path)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def test_status_metrics_and_health_say_the_same(site):
    away = site.keys["destinations"][0] | {"port": free_port()}
    site.configure(destinations=[away], monitoring={"port": free_port()})
    with site.inline():
        held = site.deliver(tiny_scan(0, patient=Identity("", "Zyxwell^Nameless")), "held")
        site.deliver(tiny_scan(1), "delivering")
        eventually(lambda: json.loads(get(site, "/health")[1])["destinations"]["pacs"]["failing"])
        (code, health), (_, metrics) = get(site, "/health"), get(site, "/metrics")
        status, words = json.loads(site.run("status", "--json").out), site.run("status", "--check")
        assert get(site, "/other")[0] == 404
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
    }
    assert code == 200 and status["healthy"] and samples["biasrecon_healthy",] == 1
    assert json.loads(health)["scans"] == status["scans"]
    assert {state: samples["biasrecon_scans", state] for state in status["scans"]} == status[
        "scans"
    ]
    assert samples["biasrecon_destination_pending", "pacs"] == 1
    assert status["destinations"]["pacs"]["pending"] == status["scans"]["held"] == 1
    assert words.status == 0 and held["id"] in words.out and "1 delivering, 1 held" in words.out
    assert status["destination_errors"]["pacs"] in words.out
    assert "Zyxwell" not in health + metrics and "MRN" not in health + metrics
    assert "not running" in site.run("status", "--check").err


def test_health_fails_on_a_low_disk_and_is_closed_to_unlisted_peers(tmp_path):
    site = Site(tmp_path, monitoring={"port": free_port()}, storage={"min_free_gb": 1e9})
    with site.inline():
        code, health = get(site, "/health")
    assert code == 503 and "disk is low" in health
    site.configure(monitoring={"port": free_port(), "allow": ["10.1.2.3"]})
    with site.inline(), pytest.raises(ConnectionError):
        get(site, "/health")
