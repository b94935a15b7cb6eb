import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import entropy

import bfm2
from bfm2.checkpoint.presets import ARCHITECTURES, PRESETS
from bfm2.models.cbramod import GridAttention
from bfm2.models.labram_channels import ROWS, TABLE_ROWS
from bfm2.models.tokenizer import Codebook, spectrum_targets
from bfm2.models.transformer import attend, dropout
from bfm2.training.masked import (
    CodePrediction,
    MaskedReconstruction,
    SpectrumPrediction,
)
from tests.toy import FOUR, toy_windows


def network(name, **settings):
    return bfm2.untrained(name, bfm2.Preprocessing(FOUR, 1), settings=settings).network


def source():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("cbramod", {}, 4_924_000),
        ("labram", {"n_codes": 0}, 5_819_936),
        ("labram-large", {"n_codes": 0}, 46_258_720),
        ("labram-huge", {"n_codes": 0}, 369_235_712),
        ("labram-tokenizer", {}, 7_522_640),
    ],
)
def test_parameter_counts(name, changes, expected):
    preset = PRESETS[name]
    with torch.device("meta"):
        built = ARCHITECTURES[preset.architecture](**preset.settings, **changes)
    assert sum(parameter.numel() for parameter in built.parameters()) == expected


@pytest.mark.parametrize(
    ("scope", "reach"), [("channels", 3), ("seconds", 5), ("ccnet", 7), ("full", 15)]
)
def test_each_attention_reaches_its_own_patches(scope, reach):
    z = torch.randn(1, 3, 5, 8, requires_grad=True)
    GridAttention(8, 2, scope)(z, 0.0)[0, 1, 2].sum().backward()
    reached = z.grad[0].any(-1)
    assert reached.sum() == reach
    assert reached[:, 2].all() or scope == "seconds"
    assert reached[1].all() or scope == "channels"


def test_dropout_has_the_asked_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(401, 499), 0.1)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert dropped.max() == pytest.approx(1 / 0.9)


def test_attention_with_negligible_dropout_equals_the_fused_kernel():
    q, k, v = torch.randn(3, 2, 5, 2, 4, generator=source())
    torch.testing.assert_close(attend(q, k, v, 1e-9), attend(q, k, v))


def test_reconstruction_sees_no_hidden_patch_and_is_scored_on_those_alone():
    objective = MaskedReconstruction(network("cbramod-tiny"))
    x, mask = objective.draw(torch.randn(2, 4, 600, generator=source()), source())
    hidden = mask.repeat_interleave(200, -1)
    rebuilt = objective.network(x, mask)
    assert torch.equal(objective.network(x + hidden, mask), rebuilt)
    torch.testing.assert_close(
        objective(x, mask), F.mse_loss(rebuilt[hidden], x[hidden])
    )


def test_code_prediction_equals_two_passes_with_opposite_masks():
    labram, tokenizer = network("labram-tiny"), network("labram-tokenizer-tiny")
    objective = CodePrediction(labram, FOUR[:3], tokenizer)
    x, mask = objective.draw(torch.randn(2, 3, 600, generator=source()), source())
    assert (~mask).sum((1, 2)).tolist() == [4, 4]
    codes = tokenizer.codes(x, FOUR[:3])
    passes = (
        F.cross_entropy(labram(x, FOUR[:3], m)[m], codes[m]) for m in (mask, ~mask)
    )
    torch.testing.assert_close(objective(x, mask), sum(passes))


def test_codebook_moves_used_codes_by_the_moving_average_and_leaves_the_rest():
    book = Codebook(3, 3)
    book.vectors.copy_(torch.eye(3))
    z = F.normalize(torch.tensor([[2.0, 1, 0], [2, 0, 1]]))
    book.follow(z, book.nearest(z), decay=0.99, share=False)
    moved = 0.99 * torch.eye(3)[0] + 0.01 * F.normalize(z.sum(0), dim=0)
    torch.testing.assert_close(book.vectors[0], moved / moved.norm())
    assert torch.equal(book.vectors[1:], torch.eye(3)[1:])


def test_k_means_start_finds_two_clusters():
    z = torch.eye(4)[:2].repeat(50, 1) + 0.05 * torch.randn(100, 4, generator=source())
    book = Codebook(2, 4)
    book.start_from(F.normalize(z), source())
    assert (book.vectors[:, :2].amax(0) > 0.999).all()


def test_spectrum_targets_match_numpy():
    x = torch.randn(2, 3, 400, generator=source())
    amplitude = np.abs(np.fft.fft(x[1].numpy().reshape(3, 2, 200)))
    expected = (amplitude - amplitude.mean()) / amplitude.std(ddof=1)
    np.testing.assert_allclose(spectrum_targets(x)[0][1], expected, atol=1e-4)


def test_a_flat_window_trains_the_tokenizer_without_nan():
    objective = SpectrumPrediction(network("labram-tokenizer-tiny").train(), FOUR)
    objective(*objective.draw(torch.zeros(2, 4, 200), source())).backward()
    assert all(p.grad.isfinite().all() for p in objective.parameters())


def test_channel_rows_are_the_official_ones():
    names = "FP1 FP2 F3 F4 C3 C4 P3 P4 O1 O2 F7 F8 T3 T4 T5 T6 A1 A2 FZ CZ PZ T1 T2"
    rows = [1, 3, 18, 22, 40, 44, 62, 66, 81, 83, 16, 24, 89, 91, 90, 92, 95, 96]
    assert [ROWS[name] for name in names.split()] == [*rows, 20, 42, 64, 113, 114]
    assert TABLE_ROWS == 129 and ROWS["T6-O2"] == 128
    with pytest.raises(ValueError, match="FP1-F3"):
        network("labram-tiny").places(["FP1-F3"])


def test_labram_reads_thirty_seconds_as_two_halves():
    labram = network("labram-tiny")
    tokens = labram.embed(torch.randn(1, 4, 6000, generator=source()))
    whole, half = (labram.transform(t, FOUR) for t in (tokens, tokens[:, :, 15:]))
    torch.testing.assert_close(whole[:, :, 15:], half)


def test_a_part_second_is_refused():
    with pytest.raises(ValueError, match="whole seconds"):
        network("cbramod-tiny").encode(torch.zeros(1, 4, 300), FOUR)


def test_more_labram_steps_keep_the_tokenizer(tmp_path):
    options = {"model": "labram-tiny", "batch_size": 4, "device": "cpu"}
    bfm2.pretrain(toy_windows(), tmp_path, steps=2, **options)
    bfm2.pretrain(toy_windows(), tmp_path, steps=4, **options)
    steps = [bfm2.read_record(f)[0]["step"] for f in (tmp_path, tmp_path / "tokenizer")]
    assert steps == [4, 2]


def test_the_small_tokenizer_keeps_its_codebook_in_use(tmp_path):
    windows, options = toy_windows(), {"model": "labram-tokenizer-tiny", "steps": 80}
    tokenizer = bfm2.pretrain(windows, tmp_path, device="cpu", **options).network
    codes = tokenizer.codes(torch.from_numpy(windows.data), FOUR)
    assert math.exp(entropy(codes.flatten().bincount().numpy())) > 12


def test_the_reference_page_gives_each_presets_size():
    page = (Path(__file__).parents[2] / "book/reference/models.md").read_text("utf-8")
    for name in PRESETS:
        with torch.device("meta"):
            size = sum(p.numel() for p in bfm2.untrained(name).parameters())
        assert f"| `{name}` | {size:,} |" in page
