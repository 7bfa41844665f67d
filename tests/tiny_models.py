"""Randomly initialised masked LMs with vocabularies learned from the bundled sample."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from lrn_ray.datasets import SAMPLE

FAMILIES = ("bert", "roberta", "modernbert")
SIZE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "max_position_embeddings": 160,
    "initializer_range": 0.1,
}


def corpus():
    rows = [json.loads(line) for line in (SAMPLE / "train.jsonl").read_text(encoding="utf-8").splitlines()]
    texts = [row["text"].replace("[[", "").replace("]]", "") + " " + " ".join(row["labels"]) for row in rows]
    return [*texts, "In this sentence, it is a [ thing ] and any other such as", "<mask> [MASK] [SEP]"]


def word_pieces():
    splitter = pre_tokenizers.BertPreTokenizer()
    words = sorted({word for text in corpus() for word, _ in splitter.pre_tokenize_str(text.lower())})
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *letters, *(f"##{letter}" for letter in letters)]
    return transformers.BertTokenizer(vocab={piece: index for index, piece in enumerate(dict.fromkeys(pieces))})


def byte_pairs():
    special = {
        "cls_token": "<s>",
        "pad_token": "<pad>",
        "sep_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2500, special_tokens=list(special.values()), initial_alphabet=alphabet)
    tokenizer.train_from_iterator(corpus(), trainer)
    special["mask_token"] = transformers.AddedToken("<mask>", lstrip=True, special=True)  # as RoBERTa's is
    tokenizer.add_special_tokens([special["mask_token"]])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def make_masked_lm(family, folder):
    tokenizer = word_pieces() if family == "bert" else byte_pairs()
    extra = {}
    if family == "modernbert":
        ids = {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
        extra = {"local_attention": 16, "global_attn_every_n_layers": 2, **ids}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **SIZE, **extra
    )
    torch.manual_seed(0)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


NAMES = {"lisbon": "B-LOC", "amara": "B-PER", "okafor": "I-PER", "fbi": "B-ORG"}


def make_tagger(folder):
    """A token classifier with no layers, whose embeddings tag the words of `NAMES` wherever they stand."""
    tags = ["O", *NAMES.values()]
    tokenizer = word_pieces()
    tokenizer = transformers.BertTokenizer(
        vocab={piece: index for index, piece in enumerate(dict.fromkeys([*sorted(tokenizer.vocab), *NAMES]))}
    )
    size = SIZE | {"num_hidden_layers": 0, "max_position_embeddings": 64}
    config = transformers.BertConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(tags)), **size)
    model = transformers.AutoModelForTokenClassification.from_config(config).requires_grad_(False)
    embeddings = model.bert.embeddings
    for table in (embeddings.word_embeddings, embeddings.position_embeddings, embeddings.token_type_embeddings):
        table.weight.zero_()
    embeddings.word_embeddings.weight[:, 0] = 1
    for word, tag in NAMES.items():
        embeddings.word_embeddings.weight[tokenizer.vocab[word], tags.index(tag)] = 2
    model.classifier.weight.copy_(torch.eye(*model.classifier.weight.shape))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
