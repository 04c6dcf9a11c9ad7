from lsbh_gpu.plotting.labels import estimate_text_width, format_label, insert_bidi_marks


def test_format_label_keeps_both_ends():
    for name in "start" + "x" * 100 + "end", "基因" * 50, "W" * 30:
        label = format_label(name, 24)
        assert (label[:3], label[-3:]) == (name[:3], name[-3:])
        assert 18 < estimate_text_width(label) <= 24


def test_insert_bidi_marks_precedes_operators():
    assert insert_bidi_marks("גן אחד2 <= -1 and b >= 2") == "גן אחד2\u200e <= -1 and b >= 2"
