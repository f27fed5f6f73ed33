"""Single cells: how many, and their genes."""

from hubzarr._common.paths import basename
from hubzarr.card.overview import Overview
from hubzarr.card.portraits.common import Fact, Findings, some_of
from hubzarr.indexing.agreement.labels import labels_of
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.model import Split


def describe(overview: Overview, split: Split) -> Findings:
    if split.convention != "anndata":
        return
    yield Fact("Cells", f"{split.rows:,}")
    store, columns = split.stores()[-1], split.columns.get()
    genes = split.labels.get().get("var")
    if genes is None and (own := [*labels_of(Member.of_entry(store, None)).values()]):
        genes = overview.values(store, own[0].static)
    if genes is not None and len(genes):
        yield Fact("Genes", f"{len(genes):,} ({some_of(genes.tolist(), 5)})")
    for label, group in (("Layers", "layers"), ("Embeddings", "obsm")):
        if names := [basename(name) for name in columns if name.split("/")[-2:-1] == [group]]:
            yield Fact(label, some_of(names))
