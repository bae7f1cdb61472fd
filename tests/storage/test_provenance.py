from tune.storage.provenance import describe_packages


def install(folder, version):
    (info := folder / f"twice-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: Twice\nVersion: {version}\n")


def test_the_recorded_version_is_the_one_that_is_imported(tmp_path, monkeypatch):
    install(tmp_path / "below", "1.0")
    monkeypatch.syspath_prepend(tmp_path / "below")
    assert describe_packages()["twice"] == "1.0"

    install(tmp_path / "above", "2.0")
    monkeypatch.syspath_prepend(tmp_path / "above")
    assert describe_packages()["twice"] == "2.0"
