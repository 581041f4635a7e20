def test_one_class_trains_with_a_warning_and_is_predicted(command, homes):
    homes.assign(price="high").to_csv("data.csv", index=False)
    trained = command("train data.csv --target price --output model.json --device cpu")
    assert trained.status == 0 and "only one class" in trained.err, trained.err
    table = command("predict model.json data.csv").table()
    assert set(table["prediction"]) == {"high"}
    assert command("evaluate model.json data.csv").status == 0


def test_a_stray_key_gets_one_warning(command, homes):
    homes.to_csv("data.csv", index=False)
    line = "train data.csv --target price --output model.json --rounds 2 -p num_feature=5"
    trained = command(line)
    assert trained.status == 0 and trained.err.count("num_feature") == 1, trained.err
