"""What every network must do, through the calls that users make."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone

import bfm2
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.convert import to_epochs
from bfm2.data.montage import arrange
from bfm2.models.labram_channels import ROWS
from bfm2.training.pretraining import OBJECTIVES
from tests.toy import FOUR, relative_error, toy_windows

NETWORKS = {
    "splitunet": ("splitunet-tiny", {}),
    **{b: ("splitunet-tiny", {"backbone": b}) for b in ("2d", "independent", "joint")},
    "shaped": ("shaped-tiny", {}),
    "masked": ("masked-tiny", {}),
    "patch": ("patch-tiny", {}),
    "cbramod": ("cbramod-tiny", {}),
    "axial": ("cbramod-tiny", {"attention": "axial", "position": "none", "depth": 2}),
    "ccnet": ("cbramod-tiny", {"attention": "ccnet", "position": "symmetric"}),
    "full": ("cbramod-tiny", {"attention": "full", "position": "absolute"}),
    "labram": ("labram-tiny", {}),
    "tokenizer": ("labram-tokenizer-tiny", {}),
    "eegnet": ("eegnet", {}),
}
MAIN = ["splitunet", "shaped", "patch", "cbramod", "labram", "eegnet"]
every_network = pytest.mark.parametrize("kind", NETWORKS)


def build(kind, channels=FOUR):
    name, settings = NETWORKS[kind]
    return bfm2.untrained(name, bfm2.Preprocessing(channels, 1), settings=settings)


def noise(*shape):
    return 0.2 * torch.randn(shape, generator=torch.Generator().manual_seed(0))


@every_network
@pytest.mark.parametrize("n_channels", [4, 19, 64])
def test_shapes(kind, n_channels):
    model = build(kind, tuple(ROWS)[:n_channels])
    features = model.features(noise(2, n_channels, 400))
    assert features.ndim == 4 and len(features) == 2 and features.isfinite().all()
    assert features.shape[2] == (1 if kind in ("joint", "eegnet") else n_channels)


@every_network
def test_save_and_load(kind, tmp_path):
    model, x = build(kind), noise(2, 4, 200)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.01  # Loading must not get by on the same seed.
    model.save(tmp_path)
    opened = bfm2.load(tmp_path, "cpu")
    assert torch.equal(opened.features(x), model.features(x))
    assert opened.card.preprocessing == model.card.preprocessing


@every_network
def test_output_does_not_depend_on_the_batch(kind):
    model, x = build(kind), noise(3, 4, 400)
    x[2] *= 30
    assert relative_error(model.features(x[1:2]), model.features(x)[1:2]) < 1e-4


@pytest.mark.parametrize("kind", ["splitunet", "independent", "joint", "shaped"])
def test_layers_are_each_windows_own_and_end_with_the_last(kind):
    model, x = build(kind), noise(3, 4, 200)
    network, pooled = model.network, model.pooled(x, "layers")
    assert relative_error(model.pooled(x[1:2], "layers"), pooled[1:2]) < 1e-4
    time = torch.full([3], 1.0 if kind == "shaped" else 0.9)
    seen = network.emphasise(x) if kind == "shaped" else 0.9 * x
    last = network.features(seen, time).var(3, correction=0).log().flatten(1)
    found = pooled[:, -last.shape[1] :]
    assert relative_error(found.sort().values, last.sort().values) < 1e-3


def test_a_masked_unet_cannot_see_what_is_hidden_or_sample():
    model, x = build("masked"), noise(1, 4, 400)
    mask = torch.arange(8).view(1, 4, 2) == 3
    other = x.clone()
    other[0, 1, 200:] = 9
    assert torch.equal(model.network(x, mask), model.network(other, mask))
    with pytest.raises(ValueError, match="Only a flow model"):
        bfm2.sample(model, 1)


@every_network
def test_channel_order_and_spelling_do_not_matter(kind):
    model, x = build(kind), noise(2, 4, 200)
    shuffled = model.features(x[:, [2, 0, 3, 1]], ["o1", "EEG C3-REF", "O2", "C4."])
    assert torch.equal(shuffled, model.features(x))


@every_network
def test_another_montage_is_read_in_one_order_or_refused(kind):
    model, x = build(kind), noise(1, 3, 200)
    if kind in ("joint", "eegnet"):
        with pytest.raises(ValueError, match="no weights for this montage"):
            model.features(x, ["Fz", "C3", "Pz"])
        return
    expected = model.features(x, ["Fz", "C3", "Pz"])
    assert torch.equal(model.features(x.flip(1), ["Pz", "C3", "Fz"]), expected)


@every_network
def test_a_flat_window_gives_finite_features(kind):
    assert build(kind).features(torch.zeros(1, 4, 200)).isfinite().all()


# The shaped loss starts near its floor; test_shaped_recipe.py gives it more to learn.
@pytest.mark.parametrize("kind", sorted({*NETWORKS} - {"eegnet", "shaped"}))
@pytest.mark.slow
def test_pretraining_loss_falls(kind, tmp_path):
    name, settings = NETWORKS[kind]
    options = {"settings": settings, "steps": 30, "batch_size": 4, "device": "cpu"}
    model = bfm2.pretrain(toy_windows(), tmp_path, model=name, **options)
    losses = bfm2.read_record(tmp_path)[1]["loss"]
    assert losses.iloc[-1] < 0.99 * losses.iloc[0]
    assert model.identity == bfm2.load(tmp_path).identity != build(kind).identity


@pytest.mark.parametrize(
    "kind", ["splitunet", "shaped", "cbramod", "labram", "tokenizer"]
)
@pytest.mark.slow
def test_objectives_compile_as_one_graph_and_use_every_weight(kind):
    """A graph break or a host read would stall a GPU; an idle weight would stop DDP."""
    model = build(kind).train()
    extras = [build("tokenizer").network] if kind == "labram" else []
    objective = OBJECTIVES[model.card.architecture](model.network, FOUR, *extras)
    batch = objective.draw(noise(2, 4, 200), torch.Generator().manual_seed(0))
    torch.compile(objective, fullgraph=True, backend="eager")(*batch).backward()
    assert all(p.grad is not None for p in objective.parameters() if p.requires_grad)


@every_network
def test_pretraining_only_names_exactly_what_encode_skips(kind):
    network = (model := build(kind)).network
    model.features(noise(2, 4, 200)).sum().backward()
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            assert (parameter.grad is None) == name.startswith(network.pretraining_only)


@pytest.mark.parametrize("kind", MAIN)
@pytest.mark.parametrize("epochs", [0, 12])
@pytest.mark.slow
def test_classification_and_regression(kind, epochs):
    recipe = {
        "batch_size": 8,
        "learning_rate": 3e-3,
        "layer_decay": 1,
        "head": "moments" if kind in ("splitunet", "shaped") else "flatten",
    }
    options = {"plain": False, "epochs": epochs, "recipe": recipe}
    model = build(kind)
    for estimator, floor in [(bfm2.Classifier, 0.8), (bfm2.Regressor, 0.3)]:
        regression = estimator is bfm2.Regressor
        n = 48 if epochs else 384  # Random frozen features need more examples.
        train, test = (toy_windows(n, seed=s, regression=regression) for s in (0, 1))
        fitted = clone(estimator(model, **options)).fit(train)
        assert fitted.score(test, test.table["label"]) > floor


@pytest.mark.parametrize("kind", ["joint", "eegnet", "labram"])
def test_fine_tuning_learns_weights_for_a_new_montage(kind):
    windows = toy_windows(channels=("C3-P3", "Fp1-F3", "Cz"))
    with pytest.raises(ValueError, match="no weights"):
        bfm2.embed(build(kind), windows)
    tuned = bfm2.finetune(build(kind), windows, None, None, epochs=1, device="cpu")
    assert tuned.channels == ("Fp1-F3", "C3-P3", "Cz")
    assert bfm2.predict(tuned, windows).shape == (48, 2)


@pytest.mark.parametrize("kind", MAIN)
def test_embed_takes_windows_and_epochs_alike(kind):
    model, windows = build(kind), toy_windows()
    epochs = to_epochs(windows.data, windows.preprocessing).reorder_channels(FOUR[::-1])
    expected = bfm2.embed(model, windows)
    assert relative_error(bfm2.embed(model, epochs), expected) < 1e-5
    with pytest.raises(TypeError, match="not ndarray"):
        bfm2.embed(model, np.zeros((1, 4, 200)))


@pytest.mark.parametrize("name", ["band-power", "riemann", "eegnet"])
def test_baselines_take_epochs_and_string_labels(name):
    train, test = toy_windows(), toy_windows(seed=1)
    first, second = (to_epochs(w.data, w.preprocessing) for w in (train, test))
    fitted = bfm2.Classifier(name, channels=FOUR).fit(first, list(train.table["label"]))
    assert fitted.classes_.tolist() == ["strong", "weak"]
    assert fitted.score(second, test.table["label"]) > 0.9
    with pytest.raises(ValueError, match=r"48\D+3"):
        bfm2.Classifier(name, channels=FOUR).fit(first, [0, 1, 0])


def test_scalp_order_of_the_papers_channels_is_the_papers_order():
    assert arrange(sorted(PAPER_CHANNELS), trained=["Oz"])[1] == PAPER_CHANNELS


def test_a_model_keeps_the_order_it_was_trained_in():
    card = replace(build("cbramod").card, preprocessing=bfm2.Preprocessing(FOUR[::-1]))
    assert arrange(["C3", "O1"], card.preprocessing.channels) == ([1, 0], ("O1", "C3"))


def test_eegnet_equals_the_published_order_of_layers():
    network, x = build("eegnet").network.train(), 100 * noise(8, 4, 200)
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()
    conv, norm = torch.nn.functional.conv2d, torch.nn.BatchNorm2d(8)
    z = norm(conv(x[:, None], network.temporal.weight, padding="same"))
    expected = network.separable(conv(z, network.spatial.weight, groups=8))
    assert relative_error(network.encode(x, FOUR), expected) < 1e-3
