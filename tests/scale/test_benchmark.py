"""The benchmark of scale, at toy size."""

from bench import scale


def test_every_layout_is_timed(emulator, capsys):
    scale.main(["layouts", "--device", "emulator", "--cases", "small"])
    assert capsys.readouterr().out.count("| small |") == len(scale.LAYOUTS)


def test_streaming_is_timed_at_two_sizes(capsys):
    scale.main(["streaming", "--rows", "2000", "--rounds", "1"])
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[2:]] == [
        "200",
        "2,000",
    ]
