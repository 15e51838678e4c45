import promptmix


def test_a_row_of_the_sheet_without_templates_is_told(write_experiment, caplog):
    sheet = write_experiment(
        "dataset,groups,source\nd,train,d\nbare,train,d\n",
        templates={"d": [{"name": "t", "jinja": "{{ text }} ||| yes"}]},
        rows={"d": [{"text": "pet"}]},
    )
    assert len(list(promptmix.stream("train", sheet, epochs=1))) == 1
    (message,) = caplog.messages
    assert "no templates: bare. `promptmix plan train -e " in message
