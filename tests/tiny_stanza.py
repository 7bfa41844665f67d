"""A Stanza tokenizer, tagger, lemmatiser and name finder, trained by Stanza's own trainers on a few words."""

import json

from stanza.models import lemmatizer, ner_tagger, tagger, tokenizer

# No dictionary gives "gaggle" for "geese", so a result shows which lemmatiser ran.
SENTENCES = [
    [("the", "the", "DET"), ("agents", "agent", "NOUN")],
    [("the", "the", "DET"), ("geese", "gaggle", "NOUN")],
    [("three", "three", "NUM"), ("geese", "gaggle", "NOUN")],
    [("three", "three", "NUM"), ("agents", "agent", "NOUN")],
] * 8


def make_stanza_models(folder):
    treebank, text, breaks, multiwords = (folder / name for name in ("tiny.conllu", "tiny.txt", "breaks", "mwt.json"))
    treebank.write_text("".join(map(conllu, SENTENCES)))
    text.write_text("\n\n".join(" ".join(word for word, _, _ in words) for words in SENTENCES))
    breaks.write_text(
        "\n\n".join("0".join("0" * (len(word) - 1) + "1" for word, _, _ in words)[:-1] + "2" for words in SENTENCES)
    )
    multiwords.write_text("[]")

    def train(trainer, processor, options, **files):
        (folder / "en" / processor).mkdir(parents=True)
        files |= {"save_dir": folder / "en" / processor, "save_name": "tiny.pt", "shorthand": "en_tiny"}
        trainer.main([*options.split(), *(f"--{name}={value}" for name, value in files.items())])

    train(
        tokenizer,
        "tokenize",
        "--lang en --steps 60 --eval_steps 60 --emb_dim 8 --hidden_dim 16 --batch_size 8 "
        "--max_seqlen 30 --lr0 0.03 --dropout 0 --unit_dropout 0",
        txt_file=text,
        label_file=breaks,
        dev_txt_file=text,
        dev_label_file=breaks,
        dev_conll_gold=treebank,
        mwt_json_file=multiwords,
        conll_file=folder / "tokenized.conllu",
    )
    train(
        tagger,
        "pos",
        "--lang en --no_pretrain --no_char --max_steps 2 --eval_interval 2 --hidden_dim 8 "
        "--num_layers 1 --augment_nopunct 0",
        train_file=treebank,
        eval_file=treebank,
    )
    train(lemmatizer, "lemma", "--dict_only", train_file=treebank, eval_file=treebank)
    names = folder / "names.json"
    tagged = [[{"text": word, "ner": "S-X" if word == "geese" else "O"} for word, _, _ in words] for words in SENTENCES]
    names.write_text(json.dumps(tagged))
    train(
        ner_tagger,
        "ner",
        "--no_pretrain --no_char --max_steps 40 --eval_interval 40 --hidden_dim 8 --word_emb_dim 8 --optim adam "
        "--lr 0.05 --dropout 0 --word_dropout 0",
        train_file=names,
        eval_file=names,
    )
    (folder / "resources.json").write_text(
        json.dumps(
            {
                "en": {
                    "lang_name": "English",
                    "packages": {"default": dict.fromkeys(("tokenize", "pos", "lemma", "ner"), "tiny")},
                }
                | {processor: {"tiny": {}} for processor in ("tokenize", "pos", "lemma", "ner")}
            }
        )
    )
    return folder


def conllu(words):
    lines = [
        f"{number}\t{word}\t{lemma}\t{tag}\t{tag}\t_\t{number - 1}\t{'root' if number == 1 else 'dep'}\t_\t_\n"
        for number, (word, lemma, tag) in enumerate(words, 1)
    ]
    return "".join(lines) + "\n"
