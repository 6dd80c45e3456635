import pytest

from node.errors import NodeError
from node.settings.base import Endpoint
from node.settings.file import load_settings

WHOLE = """\
data_dir = "data"   # beside this file

[listener]
host = "127.0.0.1"
port = 9002

[watch]
path = "/srv/raw-export"

[[destinations]]
name = "pacs"
host = "127.0.0.1"
port = 4242
ae_title = "ORTHANC"
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "node.toml").write_bytes(text.encode(encoding))
    return load_settings(tmp_path / "node.toml")


def test_a_short_file_is_whole_and_safe(tmp_path):
    settings = load(tmp_path, WHOLE)
    assert settings.data_dir == tmp_path / "data"
    assert settings.reconstruction.options().method == "biasrecon"
    assert settings.reconstruction.conventional
    assert settings.storage.keep_raw_days is None
    assert settings.monitoring is None


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, WHOLE.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, WHOLE)
    with pytest.raises(NodeError, match="save it as UTF-8"):
        load(tmp_path, WHOLE, "utf-16")


def test_the_environment_overrides_single_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("BIASRECON_LISTENER__PORT", "9100")
    monkeypatch.setenv("BIASRECON_DATABASE", "postgresql://node:secret@localhost/audit")
    settings = load(tmp_path, WHOLE.replace("port = 9002", "port = 9002\nidle_s = 5"))
    assert (settings.listener.port, settings.listener.idle_s) == (9100, 5)
    assert "secret" in settings.database.get_secret_value()
    assert "secret" not in f"{settings} {settings.for_audit()}"


def test_a_misspelt_variable_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("BIASRECON_LISTNER__PORT", "9100")
    with pytest.raises(NodeError, match=r"BIASRECON_LISTNER__PORT .*did you mean listener"):
        load(tmp_path, WHOLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("port = 9002", "prot = 9002", "unknown key listener.prot"),
        ("port = 4242", "port = 4242\naet = 'X'", r"unknown key destinations\[1\].aet"),
        ("[watch]", "[wacth]", "unknown key wacth"),
        ("[watch]", "[limits]\nscan_gbb = 1\n[watch]", r"limits.scan_gbb \(did you mean scan_gb"),
        ("ae_title", "AETitle", "did you mean ae_title"),
        ("[listener]", "", r"unknown key host \(it belongs under another table"),
        ("[[destinations]]", "[destinations]", "destinations: .*double"),
        ("[listener]", "[[listener]]", "listener: .*single"),
        ('"ORTHANC"', "“ORTHANC”", "line 14.*straight quotes"),
        ("[watch]", "[[scanners]]\nserial = 45385\n[watch]", "serial: must be text in quotes"),
        ("port = 9002", 'allow = ["10.1.2.3/24"]', r"allow\[1\]: .*whole network"),
        ('"/srv/raw-export"', '""', "watch.path: .*not empty"),
        ("[watch]", "[storage]\nkeep_raw_days = false\n[watch]", "keep_raw_days: is not a switch"),
        ("[listener]", "_env_file = 'x'\n[listener]", "unknown key _env_file"),
        ('data_dir = "data"', "", "data_dir is missing"),
        ("port = 9002", "port = 90020", "listener.port: .* 65535"),
        ("port = 9002", "port = ", "line 5"),
        ('host = "127.0.0.1"\nport = 9002', 'host = "0.0.0.0"', "listener: .*allow"),
        ("[watch]", "[monitoring]\nhost = '::'\n[watch]", "monitoring: .*allow"),
        ("[watch]", "[cluster]\naddress = 'tcp://10.0.0.9:8786'\n[watch]", "needs a tls://"),
        ("[watch]", "[cluster]\naddress = 'tls://gpu:8786'\n[watch]", "needs ca"),
        ("[watch]", "[reconstruction]\nmethod = 'best'\n[watch]", "reconstruction.method"),
        ("[watch]", "[storage]\nkeep_raw_days = nan\n[watch]", "storage.keep_raw_days"),
        ("[watch]", "[storage]\nmin_free_gb = inf\n[watch]", "storage.min_free_gb"),
        ("[listener]", "database = 'mysql://x'\n[listener]", "postgresql://"),
        ("[listener]", "database = 'postgresql://x:port/y'\n[listener]", "postgresql://"),
    ],
)
def test_a_fault_is_named_in_one_line(tmp_path, old, new, message):
    with pytest.raises(NodeError, match=message) as caught:
        load(tmp_path, WHOLE.replace(old, new))
    assert "\n" not in str(caught.value)


def test_only_listed_peers_are_admitted():
    local = Endpoint(port=1)
    assert local.admits("127.0.0.1") and local.admits("::1") and not local.admits("10.1.4.7")
    listed = Endpoint(host="::", port=1, allow=["10.1.4.0/24"])
    assert listed.admits("10.1.4.7") and listed.admits("::ffff:10.1.4.7")
    assert not listed.admits("10.1.5.7") and not listed.admits("127.0.0.1")
