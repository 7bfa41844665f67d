import hashlib

import numpy as np
from safetensors.numpy import save_file

from lrn_ray.attributes import Example
from lrn_ray.evidence import LEXICAL_KINDS, Evidence, without_reasoning
from lrn_ray.labels import LabelSet
from lrn_ray.model.lexicon import Lexicon
from lrn_ray.records import Record
from lrn_ray.wordnet import NOUNS

NAMES = ("lawyer", "attorney", "professional", "person", "river", "/x/Law_Firm", "Rechtsanwältin")


def supported(believed=None, context=(), entity=(), text="He came.", names=NAMES):
    """For each kind of lexical evidence, the labels that have any."""
    example = Example(Record("1", text, 0, 2), dict.fromkeys(context, 0.5), list(entity))
    shortlist = np.arange(len(names))[None, ::-1]
    probabilities = np.array([[0.9 * (names[label] == believed) for label in shortlist[0]]])
    (values,) = Lexicon(LabelSet(names, (1,) * len(names)))([example], shortlist, probabilities)
    return {
        kind: {names[label] for label in shortlist[0, own > 0]}
        for kind, own in zip(LEXICAL_KINDS, values.T, strict=True)
    }


def test_a_likely_label_supports_its_synonyms_and_hypernyms_but_never_itself_or_its_hyponyms():
    found = supported("lawyer")
    assert found["synonym_of_label"] == {"attorney"}
    assert found["parent_of_label"] == {"professional"}
    assert found["ancestor_of_label"] == {"person"}
    of_person = [labels for kind, labels in supported("person").items() if kind.endswith("label")]
    assert not {"lawyer", "attorney"} & set().union(*of_person)


def test_attributes_support_their_kin():
    found = supported(context=["barrister", "xqzt"], entity=["danube"])
    assert found["kin_of_context"] == {"lawyer", "attorney", "professional", "person"}
    assert found["kin_of_entity"] == {"river"}


def test_a_label_is_found_in_the_text_in_any_case_and_in_the_plural():
    assert supported(text="He met LAWYERS, and a Rechtsanwältin, impersonally.")["in_text"] == {
        "lawyer",
        "Rechtsanwältin",
    }


def test_labels_that_wordnet_lacks_have_no_evidence():
    assert supported()["is_noun"] == set(NAMES) - {"Rechtsanwältin"}
    assert not any(supported("人物", ["lawyer"], names=("人物", "B-PER")).values())


def test_the_nouns_that_stored_models_rely_on_are_unchanged():
    assert hashlib.sha256(NOUNS.read_bytes()).hexdigest().startswith("e133bcbd4137863d9d567bb8e54264c7")


def test_dev_scores_of_format_3_open_without_lexical_evidence(tmp_path):
    arrays = without_reasoning(np.array([[4, 2]]), np.array([[1.0, -1.0]])) | {"association": np.ones((1, 2, 4))}
    save_file(arrays, tmp_path / "dev.safetensors")
    evidence = Evidence.load(tmp_path / "dev.safetensors")
    assert (evidence.logit.tolist(), evidence.lexical.shape) == ([[1, -1]], (1, 2, 0))
