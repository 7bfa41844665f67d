import pytest
import transformers
from helpers import parse_record

from lrn_ray import InputError
from lrn_ray.attributes.extractor import AttributeExtractor
from lrn_ray.attributes.lemmas import load_lemmatizer
from lrn_ray.config import AttributeConfig, ComputeConfig, MentionConfig
from lrn_ray.mentions import MentionFinder
from lrn_ray.records import Document

FP32 = ComputeConfig(precision="fp32")
RECORD = parse_record({"text": "They were arrested by [[the FBI agents]] today."}, "1", "file:1")


def test_the_mask_is_filled_as_the_fill_mask_pipeline_fills_it(masked_lm):
    config = AttributeConfig(masked_lm=masked_lm)
    (ours,) = AttributeExtractor(config, FP32).fill(config.templates[0], [RECORD])
    pipeline = transformers.pipeline("fill-mask", masked_lm, top_k=10)
    mask = pipeline.tokenizer.mask_token
    theirs = pipeline(f"They were arrested by the FBI agents and any other {mask} today.")
    assert dict(ours[:10]) == pytest.approx({fill["token"]: fill["score"] for fill in theirs}, rel=1e-3)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_plurals_fold_and_stop_words_marks_and_word_tails_drop_out(masked_lms, family):
    tokenizer = transformers.AutoTokenizer.from_pretrained(masked_lms[family])
    agents, agent, person, the, stop = (
        tokenizer.encode(word, add_special_tokens=False)[0] for word in (" agents", " agent", " person", " the", ".")
    )
    tail = tokenizer.convert_tokens_to_ids("##x" if family == "bert" else "x")
    fills = [
        [(the, 0.3), (agents, 0.25), (agent, 0.15), (tail, 0.1)],
        [(stop, 0.5), (person, 0.2), (tokenizer.sep_token_id, 0.1)],
    ]
    extractor = AttributeExtractor(AttributeConfig(masked_lm=masked_lms[family]), FP32)
    assert list(extractor.fold(fills).items()) == [("agent", pytest.approx(0.2)), ("person", pytest.approx(0.1))]


def test_templates_change_the_attributes(masked_lms):
    def context(*templates):
        return AttributeExtractor(AttributeConfig(masked_lm=masked_lms["bert"], templates=templates), FP32)([RECORD])[
            0
        ].context

    first, second = "{left} {mask} {right}", "{mask} such as {mention}"
    assert context(first) != context(second)
    assert context(first, first) == pytest.approx(context(first))


def test_entity_attributes_are_lemmas_of_content_words():
    lemmatize = load_lemmatizer(AttributeConfig())
    assert lemmatize(["The Queen's 3 children", "They", "two geese"]) == [["queen", "child"], [], ["two", "goose"]]


@pytest.mark.slow
def test_stanza_lemmatises_and_finds_mentions_when_it_is_chosen(masked_lms, tmp_path):
    from tiny_stanza import make_stanza_models

    config = AttributeConfig(
        masked_lm=masked_lms["bert"], lemmatizer="stanza", stanza_dir=str(make_stanza_models(tmp_path))
    )
    records = [parse_record({"text": text}, "1", "file:1") for text in ("I saw [[three geese]]", "[[the agents]] left")]
    assert [example.entity for example in AttributeExtractor(config, FP32)(records)] == [["three", "gaggle"], ["agent"]]
    finder = MentionFinder(MentionConfig(finder="stanza", stanza_dir=config.stanza_dir), FP32)
    (found,) = finder([Document("d", "the agents\n\nthree geese")])
    assert [(record.start, record.mention) for record in found] == [(18, "geese")]


def test_missing_stanza_models_are_an_error_not_a_fallback(tmp_path):
    with pytest.raises(InputError, match="stanza, but its models did not load"):
        load_lemmatizer(AttributeConfig(lemmatizer="stanza", stanza_dir=str(tmp_path)))
