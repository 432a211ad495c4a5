"""`run.json`, the record of a pretraining run, and `prepared.json`, the record of its data."""

from typing import Literal, Self

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, model_validator

from base_dacbert.files.storage import Record

RUN_RECORD, PREPARED_RECORD = "run.json", "prepared.json"

ChunkSourceKind = Literal["spacy", "learned", "windows"] | None  # what training reads; None for Crammed BERT


class ChunkStatistics(BaseModel):
    count: int
    limit: int
    within_limit: float | None
    coverage: float
    chunk_tokens_per_token: float


class RowCounts(BaseModel):
    train: PositiveInt
    validation: int


class ParsedSample(BaseModel):
    words: int
    rows: RowCounts


class TreeSample(BaseModel):
    """The rows whose trees are a target."""

    source: str  # the parser, or the corpus itself
    words: int
    rows: RowCounts
    targets_per_row: PositiveFloat
    relations: list[str] = Field(min_length=1)
    classes: list[str] = Field(min_length=1)

    def share_of_batch(self, least: float, all_rows: RowCounts) -> float:
        """Never below their share of the text."""
        return min(1.0, max(least, self.rows.train / all_rows.train))


class PreparedRecord(Record):
    FORMAT = 2

    format_version: int = FORMAT  # kept in a run's copy too
    fingerprint: str
    files: list[str]
    datasets: list[str]
    words: int
    documents: int
    row_length: PositiveInt
    parser: str | None
    parsing_core_seconds: float
    rows: RowCounts
    validation_documents: int
    unpacked_tokens: int
    chunks: dict[str, ChunkStatistics] | None = Field(min_length=1)
    sample: ParsedSample | None = None
    trees: TreeSample | None = None
    language: str | None = None
    seconds: dict[str, float]


class Hardware(BaseModel):
    device: str
    machine: str
    processes: int
    threads: int


class RunFlags(BaseModel, extra="allow"):
    """Every flag is stored. These are the ones that are read by name."""

    prepared_dir: str | None
    overwrite_output_dir: bool
    stage: str | None
    budget: str | None
    max_steps: int | None
    seed: int
    total_batch_size: int
    stage1_batch_size: int
    chunker_batch_size: int
    per_device_train_batch_size: int
    learning_rate: float
    chunker_learning_rate: float
    weight_decay: float
    muon: bool
    mlm_probability: float
    max_eval_samples: int
    bf16: bool
    fp16: bool
    license: str | None
    base_model: str | None
    syntax_loss: float = 0.0  # these three are new in version 3
    syntax_share: float | None = 0.5
    syntax_control: bool = False
    long_seq_length: int | None = None  # the rest are new in version 4
    token_loss: float = 1.0
    keep_vectors: float = 0.0
    unmasked_share: float = 0.0
    objectives: list[str] = []  # the user's own, by name


class StageRecord(BaseModel):
    is_partial: bool
    parameters: int
    micro_batch: int
    batch_size: int | None = None  # these two as fitted to the budget; in version 1 they were always the flags'
    learning_rate: float | None = None
    tree_share: float | None = None  # of a batch's rows, as fitted to the run's length
    steps: int
    tokens: int
    epochs: float
    seconds: float
    validation: dict[str, float]
    history: list[dict[str, int | float]]  # every line of the log

    @property
    def predicts_tokens(self) -> bool:
        """A chunker predicts spans, and is scored by their F1."""
        return not any("f1" in entry for entry in self.history)


class RunRecord(Record):
    FORMAT = 4

    finished: bool
    recipe: str | None
    started_from: str | None
    flags: RunFlags
    given: list[str] = Field(default_factory=list)  # those of the flags that the user set; new in version 4
    versions: dict[str, str | None]
    hardware: Hardware
    data: PreparedRecord
    chunk_source: ChunkSourceKind
    chunker_weights: str | None
    preparation_seconds: float
    planned_stages: list[int]
    stages: dict[int, StageRecord]
    stretch_rows: int = 1  # consecutive rows that are dealt to a block together; version 1 dealt single rows
    went_back_to: str | None = None
    weights: str | None = None  # the digest of those beside it

    @model_validator(mode="after")
    def _has_the_stage_of_its_weights(self) -> Self:
        if self.weights and not self.stages:
            raise ValueError("stages is empty")
        return self

    @property
    def last_stage(self) -> StageRecord:
        return self.stages[max(self.stages)]

    @property
    def taught_trees(self) -> TreeSample | None:
        return self.data.trees if self.flags.syntax_loss and 2 in self.stages else None

    @property
    def has_parsed(self) -> bool:
        """Whether the run made use of a parser's work."""
        uses_parses = self.chunk_source == "spacy" or 0 in self.stages or self.taught_trees
        return bool(uses_parses and self.data.parsing_core_seconds)

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages.values())
