"""Write the made-up `sample` subset: two-hop questions about invented films, their directors and their towns.

Run `python loaders/make_sample.py`; the output is the same each time. No model wrote the traces: a script imitates
an agent, over a retriever that counts shared words in the text and ignores titles.
"""

import csv
import json
import random
import re
import sys
from itertools import product
from pathlib import Path

OUT = Path(__file__).resolve().parents[1] / "asq_datasets" / "sources" / "sample"
FILMS = 150


def invent(rng, count, *parts):
    return rng.sample(["".join(choice) for choice in product(*parts)], count)


def world(rng):
    """Documents as (title, text), and one (film, director, town, year, river) for each film."""
    towns = invent(
        rng,
        40,
        ["Bel", "Cor", "Dun", "Fal", "Gar", "Hol", "Mar", "Tor"],
        ["wick", "mere", "stad", "ovia", "heim", "port"],
    )
    rivers = dict(
        zip(
            towns,
            invent(rng, 40, ["Ar", "El", "Is", "Or", "Ul", "Ys", "An"], ["ven", "dra", "mis", "lun", "tha", "sk"]),
            strict=True,
        )
    )
    people = invent(
        rng,
        FILMS,
        ["Ansa ", "Brel ", "Cato ", "Dree ", "Evko ", "Fenn ", "Gisa ", "Halo "],
        ["Quar", "Vel", "Zor", "Ost", "Kren", "Jul"],
        ["vik", "ane", "sko", "umi", "eth"],
    )
    films = invent(
        rng,
        FILMS,
        [
            "Silent ",
            "Glass ",
            "Winter ",
            "Burning ",
            "Paper ",
            "Hidden ",
            "Amber ",
            "Salt ",
            "Iron ",
            "Falling ",
            "Hollow ",
            "Seventh ",
        ],
        [
            "Harbour",
            "Orchard",
            "Lanterns",
            "Bridges",
            "Compass",
            "Meadow",
            "Engines",
            "Letters",
            "Tides",
            "Garden",
            "Station",
            "Mirrors",
            "Sparrows",
            "Island",
        ],
    )
    documents = [
        (town, f"A market town on the river {rivers[town]}, where directors often shoot films.") for town in towns
    ]
    facts = []
    for film, person in zip(films, people, strict=True):
        town, year = rng.choice(towns), rng.randrange(1931, 1990)
        genre, other = rng.choice(["comedy", "drama", "thriller", "musical"]), rng.choice(films)
        padding = " Critics praised the music, the costumes and the photography." * rng.randrange(4)
        documents.append(
            (film, f"{rng.choice([film, film, 'This'])} is a {year + 35} {genre} film directed by {person}.{padding}")
        )
        documents.append(
            (
                person,
                f"{rng.choice([person, person.split()[1]])} is a director who was born in {town} in {year}.{padding}",
            )
        )
        if rng.random() < 0.7:
            documents.append((f"{film} (novel)", f"{film} is a novel. No director has filmed it, unlike {other}."))
        if rng.random() < 0.7:
            documents.append((f"{person} Prize", f"The {person} Prize goes to a young director born in any town."))
        facts.append((film, person, town, year, rivers[town]))
    rng.shuffle(documents)
    return documents, facts


def words(text):
    return set(re.findall(r"\w+", text.lower())) - {"the", "a", "of", "in", "was", "is", "who", "which"}


def logged_ranking(query, documents):
    scores = [(-len(words(query) & words(text)), n) for n, (_, text) in enumerate(documents)]
    return [f"d{n}" for score, n in sorted(scores)[:3] if score]


def searches(rng, question, film, person, hops):
    """(thought, query) pairs: mostly a sound chain, and otherwise one of the habits of real agents."""
    first = (
        "I should find out who directed the film.",
        rng.choice([f"{film} director", f"who directed {film}?", f"{film}: film", question]),
    )
    second = (f"The director seems to be {person}.", rng.choice([f"{person} born", f"where was {person} born", person]))
    habit = rng.choices(["chain", "none", "short", "loop", "typo", "back"], [58, 8, 12, 8, 7, 7])[0]
    return {
        "chain": [first, second, *hops],
        "none": [],
        "short": [first],
        "loop": [first] + [("That did not help, so I will try again.", first[1])] * rng.randrange(2, 9),
        "typo": [("I will look the film up.", film.replace(" ", "").lower()), first, second],
        "back": [first, ("I need more detail.", f"{first[1]} year"), first, second],
    }[habit]


def write(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if header:
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows([header, *rows])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def main(out):
    rng = random.Random(7)
    documents, facts = world(rng)
    docno = {title: f"d{n}" for n, (title, _) in enumerate(documents)}
    questions, qrels, answers, queries, ranked, thoughts = [], [], [], [], [], []
    for n, (film, person, town, year, river) in enumerate(facts, start=1):
        qid = f"q{n}"
        question, gold, hops = rng.choice(
            [
                (f"In which town was the director of {film} born?", town, []),
                (f"When was the director of the film {film} born?", str(year), []),
                (
                    f"Which river runs through the birthplace of the director of {film}?",
                    river,
                    [(f"The birthplace is {town}.", f"{town} river")],
                ),
            ]
        )
        questions.append({"_id": qid, "text": question, "metadata": {"answer": gold}})
        evidence = [docno[title] for title in [film, person, *([town] if hops else [])]]
        if n % 12:
            qrels += [(qid, document, 1) for document in evidence]
        chain, seen = searches(rng, question, film, person, hops), set()
        for iteration, (thought, query) in enumerate(chain):
            thoughts.append((qid, iteration, thought))
            queries.append((qid, iteration, query))
            seen.update(ranking := logged_ranking(query, documents))
            ranked += [(qid, iteration, document, rank) for rank, document in enumerate(ranking, start=1)]
        thoughts.append((qid, len(chain), "I will answer now."))
        answers.append((qid, "" if len(chain) > 5 else gold if evidence[-1] in seen else rng.choice(facts)[2]))
    corpus = [{"_id": f"d{n}", "title": title, "text": text} for n, (title, text) in enumerate(documents)]
    write(out / "collection/corpus.jsonl", None, corpus)
    write(out / "collection/queries.jsonl", None, questions)
    write(out / "collection/qrels/test.tsv", ["query-id", "corpus-id", "score"], qrels)
    write(out / "traces/answers.tsv", ["qid", "answer"], answers)
    write(out / "traces/iter_queries.tsv", ["qid", "iteration", "llm_query"], queries)
    write(out / "traces/retrieved_docs.tsv", ["qid", "iteration", "docid", "rank"], ranked)
    write(out / "traces/thoughts.tsv", ["qid", "iteration", "thought"], thoughts)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else OUT)
