def test_a_twin_is_printed_once_with_its_task(cli, write_experiment):
    path = write_experiment()
    out = cli("show", "pets_k*", "-n", 1, "-e", path).out
    assert out.startswith("pets_kind, and its twin pets_kind_score_eval\n")
    assert out.count("pet 0?") == 1
    listed = cli("show", "pets_*", "-e", path, "--json").json["tasks"]
    assert [task["name"] for task in listed] == ["pets_kind", "pets_kind_score_eval", "pets_say"]
    alone = cli("show", "*_score_eval", "-e", path).out
    assert alone.startswith("pets_kind_score_eval, the twin of pets_kind\n")
