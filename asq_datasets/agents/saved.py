"""Tell the form of each saved record, and read it into a trace."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asq_datasets.agents.messages import question_in, read_browsecomp, read_messages
from asq_datasets.agents.protocols import TagProtocol
from asq_datasets.agents.questions import Known
from asq_datasets.agents.tool_calls import decoded, text_of
from asq_datasets.agents.trace import Frame, Trace
from asq_datasets.agents.transcripts import Passage, protocol_in, read_transcript, unanswered_searches, without_prompt
from asq_datasets.errors import AsqError
from asq_datasets.files import records
from asq_datasets.files.cache import digest
from asq_datasets.files.tables import Column

TAGGED, MESSAGES, BROWSECOMP = "tagged transcripts", "chat messages", "BrowseComp-Plus runs"

_QID = Column("qid", "id", ("query_id", "question_id", "_id", "id"), optional=True)
_QUESTION = Column("question", aliases=("query",), optional=True)
_FIELDS = ("messages", "gen_text_store", "transcript", "output", "response")


@dataclass
class Reader:
    known: Known
    protocol: TagProtocol | None
    source_field: str | None
    tool: str | None
    form: str | None = None
    traces: dict[str, Trace] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    unread: Counter[str] = field(default_factory=Counter)
    """Calls that were not read as searches, by the name of their tool or tag."""
    passages: dict[Passage, int] = field(default_factory=dict)
    shown: list[tuple[Frame, list[int]]] = field(default_factory=list)

    def add(self, record: Any, file: Path, line: int) -> None:
        where = f"{file}, line {line}"
        form, content = self._content(record, where)
        if form != (self.form or form):
            raise AsqError(f"{where}: this record is one of {form}, but earlier ones are {self.form}. Keep them apart.")
        self.form = form
        qid, question = (records.field(record, column, file, line) for column in (_QID, _QUESTION))
        try:
            trace = self._trace(qid, question, question_in(content) if form == MESSAGES else None, where)
            if form == TAGGED:
                text = (text_of(content) or "").removeprefix(text_of(record.get("prompt")) or "")
                self.unread.update(self._transcript(trace, text))
            elif form == MESSAGES:
                self.unread.update(read_messages(trace, content, self.tool))
            else:
                self.unread.update(read_browsecomp(trace, record, self.tool))
        except (AttributeError, TypeError) as error:
            raise AsqError(f"{where}: not in the form of {form} ({error}). Mend or remove that record.") from None
        # Beside a transcript, `answer` may as well be the agent's own. R1-Searcher's files keep that in `pred_ans`.
        gold = record.get("golden_answers") or (record.get("answer") if "pred_ans" in record else None)
        trace.gold_answers = [a for part in (gold if isinstance(gold, list) else [gold]) if (a := text_of(part))]

    def check(self, path: Path) -> None:
        """Output in a form that we cannot read must not pass for an agent that never searched."""
        if not self.traces:
            raise AsqError(f"{path} holds no records. Give a JSON Lines or JSON file, or a folder of them.")
        self.counts["calls not read as searches"] = self.unread.total()
        if any(frame.query is not None for trace in self.traces.values() for frame in trace.frames):
            return
        if self.unread:
            advice = (
                "Documents must follow each search, in the agent's tags; declare other tags as a TagProtocol."
                if self.form == TAGGED
                else "A search is a tool call with a query argument and a reply. Name its tool with tool= (--tool)."
            )
            raise AsqError(f"{path}: no search could be read, but there are calls of {list(self.unread)[:5]}. {advice}")
        if not any(trace.answer for trace in self.traces.values()):
            raise AsqError(f"{path}: the {self.form} hold no search and no answer. Name another field= (--field).")

    def give_docnos(self, docnos: list[str | None], collection: str) -> None:
        if docnos and not any(docnos):
            raise AsqError(
                f"None of the documents in the transcripts is in {collection}; the first starts "
                f"{' '.join(next(iter(self.passages)))[:80]!r}. Give the collection that was searched, or keep the "
                "queries alone with rankings=False (--no-rankings)."
            )
        self.counts["passages not found in the collection"] = docnos.count(None)
        for frame, numbers in self.shown:
            ranking = [docno for number in numbers if (docno := docnos[number])]
            frame.docnos = ranking if len(ranking) == len(numbers) else None

    def _transcript(self, trace: Trace, text: str) -> list[str]:
        text = without_prompt(text, trace.query, self.protocol)
        protocol = self.protocol or protocol_in(text)
        found = read_transcript(trace, text, protocol)
        for frame, shown in zip((frame for frame in trace.frames if frame.query is not None), found, strict=True):
            if shown is not None:
                self.shown.append((frame, [self.passages.setdefault(p, len(self.passages)) for p in shown]))
        return unanswered_searches(trace, protocol)

    def _content(self, record: Any, where: str) -> tuple[str, Any]:
        fields = record if isinstance(record, dict) else {}
        if "query_id" in fields and isinstance(fields.get("result"), list) and not self.source_field:
            return BROWSECOMP, fields["result"]
        names = [self.source_field] if self.source_field else _FIELDS
        content = next((fields[name] for name in names if isinstance(fields.get(name), str | list)), None)
        if content is None:
            raise AsqError(
                f"{where}: no transcript or messages under {' or '.join(map(repr, names))}; the record has "
                f"{list(fields)[:10]}. Name the field with field= (--field)."
            )
        if isinstance(content, str) and isinstance(parsed := decoded(content), list):  # Tables keep messages as text.
            content = parsed
        return (TAGGED if isinstance(content, str) else MESSAGES), content

    def _trace(self, qid: str | None, question: str | None, asked: str | None, where: str) -> Trace:
        """`asked` is the first user message, which may hold instructions besides the question."""
        text = question or asked
        if qid and qid in self.known:
            if text:
                self.known.check(qid, text, where, within=not question)
        elif text and (matched := self.known.id_of(text)):
            qid = matched
            self.counts["questions given the collection's id"] += 1
        elif not qid:
            if not text:
                raise AsqError(f"{where}: the record has neither an id (qid, query_id or id) nor a question.")
            qid = f"q-{digest(text.strip())[:16]}"
            self.counts["questions given an id of their own"] += 1
        if qid in self.traces:
            raise AsqError(f"{where}: a second trace of question {qid} ({text!r:.60}). Import each run on its own.")
        return self.traces.setdefault(qid, Trace(qid, text))
