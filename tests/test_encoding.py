from contextlib import ExitStack

import pytest
import torch
import transformers
from helpers import parse_record
from hypothesis import given
from hypothesis import strategies as st

from lrn_ray import InputError
from lrn_ray.masked_lm import MaskedLM
from lrn_ray.packing import Packed
from lrn_ray.templates import tidy

TEMPLATE = "{left} [ {mention} ] {right} It is a {mask}."


def record(text):
    return parse_record({"text": text}, "1", "file:1")


def write(lm, text, max_tokens=40):
    return lm.prompt_writer(max_tokens).write(TEMPLATE, [record(text)])[0]


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_packed_prompts_give_the_logits_that_transformers_gives_each_alone(masked_lm, device):
    lm = MaskedLM(masked_lm).eval().to(device)
    prompts = [
        write(lm, text, 100) for text in ("[[She]] won.", "The team fired " * 12 + "[[its coach]] today.", "a [[b]]")
    ]
    packed = Packed.of(prompts, torch.device(device))
    ours = lm.vocabulary(lm.transform(lm(packed)[packed.focus])).cpu()
    torch.testing.assert_close(lm.vocabulary(lm.transform(lm.focus_states(prompts))).cpu(), ours)
    reference = transformers.AutoModelForMaskedLM.from_pretrained(masked_lm)
    for prompt, logits in zip(prompts, ours, strict=True):
        torch.testing.assert_close(
            logits, reference(torch.tensor([prompt.ids])).logits[0, prompt.focus], atol=1e-4, rtol=1e-4
        )


def test_narrowed_layers_give_what_transformers_gives_when_they_cannot_see_the_far_tokens(masked_lm):
    lm = MaskedLM(masked_lm).eval()
    far = "the team fired the coach " * 4
    texts = (f"{far}[[its coach]] {far}", f"[[The team]] {far}", f"{far}[[a coach]]", "[[b]]", f"{far}[[she]] {far}")
    prompts = lm.prompt_writer(60).write("{left} {mask} {mention} {right}", list(map(record, texts)))
    reference = transformers.AutoModel.from_pretrained(masked_lm, attn_implementation="eager")
    for prompt, state in zip(prompts, lm.focus_states(prompts, narrow_from=1), strict=True):
        start = max(1, min(prompt.focus - 3, len(prompt.ids) - 12))
        places = torch.arange(len(prompt.ids))
        hidden = (places > 0) & ((places < start) | (places >= start + 12)) & (prompt is not prompts[-1])

        def hide(_, arguments, options, hidden=hidden):
            given = options["attention_mask"] if "attention_mask" in options else arguments[1]
            mask = torch.where(hidden, -1e9, 0.0)[None, None, None] + (0 if given is None else given)
            if "attention_mask" in options:
                return arguments, options | {"attention_mask": mask}
            return (arguments[0], mask, *arguments[2:]), options

        layers = reference.layers if lm.family == "modernbert" else reference.encoder.layer
        with ExitStack() as stack:
            for layer in layers[1:]:
                stack.enter_context(layer.register_forward_pre_hook(hide, with_kwargs=True))
            expected = reference(torch.tensor([prompt.ids])).last_hidden_state[0, prompt.focus]
        torch.testing.assert_close(state, expected, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(lm.focus_states(prompts, narrow_from=1)[0], lm.focus_states(prompts)[0], atol=1e-4)


def test_special_tokens_in_the_text_are_text(masked_lm):
    lm = MaskedLM(masked_lm)
    prompt = write(lm, "[MASK] <mask> [SEP] [[<mask> [MASK] {mask}]] </s> [CLS] <s> [PAD]", 150)
    tokenizer = lm.tokenizer
    special = [token for token in prompt.ids if token in set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}]
    assert special == [tokenizer.cls_token_id, tokenizer.mask_token_id, tokenizer.sep_token_id]
    assert prompt.ids[prompt.focus] == tokenizer.mask_token_id


def test_a_long_text_is_windowed_around_its_mention(masked_lm):
    lm = MaskedLM(masked_lm)
    prompt = write(lm, "the team " * 50_000 + "fired [[the head coach]] after " + "the war " * 50_000)
    assert 36 <= len(prompt.ids) <= 40
    assert "teamfired[theheadcoach]afterthewar" in lm.tokenizer.decode(prompt.ids).replace(" ", "")


def test_a_mention_longer_than_the_window_is_whole_and_one_longer_than_the_model_is_refused(masked_lm):
    lm = MaskedLM(masked_lm)
    assert lm.tokenizer.decode(write(lm, "the [[" + "coach " * 60 + "]] won").ids).count("coach") == 60
    with pytest.raises(InputError, match=r"file:1: .*over the model's limit"):
        write(lm, "[[" + "coach " * 200 + "]]")


@pytest.fixture(scope="module")
def byte_level(masked_lms):
    lm = MaskedLM(masked_lms["roberta"])
    return lm.tokenizer, lm.prompt_writer(30)


@pytest.fixture(scope="module")
def writers(masked_lms):
    return [(lm.tokenizer, lm.prompt_writer(30)) for lm in map(MaskedLM, masked_lms.values())]


CONTEXT = st.text("ab ,.東京😀e\u0301\u00a0\n", max_size=200)


@given(left=CONTEXT, right=CONTEXT)
def test_any_context_fits_the_window(byte_level, left, right):
    tokenizer, writer = byte_level
    (prompt,) = writer.write(TEMPLATE, [record(f"{left}[[京 coach]]{right}")])
    assert len(prompt.ids) <= 30
    assert "[ 京 coach ]" in tokenizer.decode(prompt.ids)


@given(words=st.lists(st.text("ab,.'1東😀é", min_size=1, max_size=8), min_size=1, max_size=8))
def test_encoding_word_by_word_gives_the_tokens_of_the_whole_text(writers, words):
    for tokenizer, writer in writers:
        for text in (" ".join(words), " " + " ".join(words)):
            assert writer.pieces(text) == tokenizer.encode(text, add_special_tokens=False)


def test_tokenised_and_typed_text_look_alike_to_the_model():
    assert tidy("He did n't pay -LRB- $ 5 -RRB- , Jo 's cafe\u0301 said .") == tidy(
        "He didn't\u00a0pay ($5),\n Jo's café said."
    )


def test_a_model_without_its_lm_head_is_refused(masked_lms, tmp_path):
    transformers.AutoModel.from_pretrained(masked_lms["bert"]).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(masked_lms["bert"]).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a whole masked LM"):
        MaskedLM(str(tmp_path))
