"""Formats that are not read. Naming them is kinder than misreading them as delimited text."""

import re

READ = "a CSV, TSV, Excel, Parquet or .npz file"
_SUFFIXES = (
    r"(?i)\.(?:pkl|pickle|joblib|pth?|safetensors|h5|hdf5|mat|rds|rdata|sav|dta|sas7bdat|xpt|dbf"
    r"|avro|ods|xlsb|numbers|docx?|pdf|ya?ml|tar|tar\.\w+|tgz|7z|rar|zst)$"
)
_ORANGE_TYPE = r"(continuous|discrete|string|time|[cdst])"
_ORANGE_FLAG = r"(class|meta|ignore|weight|[cmiw])"
_STARTS = {
    "a JSON or JSON lines file": r'\s*(\{\s*"|\[\s*[\[{])(?!.*\t)|\[.*,.*\]\r?\n\[',
    "an ARFF file": r"(?i)(\s*%.*\n)*\s*@relation\s",
    "an Orange table with three header rows": (
        rf"(?i).*\n(?=(.*[\t,])?{_ORANGE_TYPE}[\t,\r\n])(?!(.*[\t,])?[-\d.]+[\t,\r\n]).*\n"
        rf"(?=[\t,]|class|meta|.*[\t,][\t,\r\n])({_ORANGE_FLAG}?[\t, ])*{_ORANGE_FLAG}?\r?\n"
    ),
    "a LIBSVM file": r"(#.*\n)*(?=.*:(?!\d\d\s))[-+\d.,]+( qid:\d+)?( +\d+:[-+\d.eE]+){2,} *\r?\n",
    "an HTML or XML file": r"(?i)\s*<(\?xml|!doctype|html|table|graphml|meta|head|style|div)\b",
    "a Matrix Market file": r"%%MatrixMarket",
    "a GML, DOT or Pajek graph": r"(?i)(Creator .*\n)?graph\s*\[|(di)?graph [\w ]*\{|\*vertices ",
    "a Git LFS pointer": r"version https://git-lfs",
    "a single NumPy array": r"\x93NUMPY",
    "a pickle": r"\x80[\x02-\x05]",
    "an SQLite database": r"SQLite format 3",
    "a Feather or Arrow file": r"(ARROW1|FEA1)[^\t -~]",
    "a file packed inside another": r"PK\x03\x04|PAR1\x15|\x1f\x8b\x08|.*\d ?0ustar",
}


def check(name: str, start: bytes = b"") -> None:
    """Refuse a file by its name, or by its first bytes."""
    text = start.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"").decode("latin-1")  # UTF-16 too
    kinds = [kind for kind, pattern in _STARTS.items() if re.match(pattern, text)]
    kinds += re.findall(_SUFFIXES, name)
    if kinds:
        raise ValueError(f"{name} is in a format that is not read: {kinds[0]}. Save it as {READ}.")
