"""Finding gestational age and birth weight among the kept columns, in weeks and grams."""

import re
import unicodedata

import pandas as pd

from ropml.errors import InputError

GESTATIONAL_AGE, BIRTH_WEIGHT = "gestational age", "birth weight"
# The patterns match a whole header, in lower case and with only its unaccented letters. So
# "GA at exam", "corrected GA" and "birth weight z-score" do not match.
BIRTH_QUALIFIER = "(at)?(birth|delivery)|beigeburt|alnacer|aonascer|denaissance|出生时?"
UNIT = "(in)?(completed)?(w|wks?|weeks?|wochen|semanas|semaines|sa|周|週|(total)?(d|days?))"
AGE_HEADER = (
    rf"({BIRTH_QUALIFIER})?(e?ga|gw|pog|(weeks?(of)?|periodof)?gest(ation(al)?)?(age)?|ssw|sa|eg|ig"
    r"|gestationsalter|schwangerschaftswoche|(edad|idade)gestacional|agegestationnel"
    r"|etagestazionale|gestacni(vek|tyden)|(gebelik|gestasyon|dogum)haftası|гестационныивозраст"
    rf"|胎龄|孕周|在胎週数|재태연령)({BIRTH_QUALIFIER}|{UNIT}|and)*"
)
WEIGHT_HEADER = (
    rf"(bwt?|bweight|b(ir)?th(body)?(weight|wt|wgt)|(weight|wt|peso|poids)({BIRTH_QUALIFIER})"
    r"|geburtsgewicht|geboortegewicht|pesoallanascita|porodnihmotnost|dogumagırlıgı|вес(при)?рождении"
    r"|出生[体體]重|출생체중)(in)?(k?gs?|gr|gms?|(kilo)?gramm?e?s?|克|lbs?|pounds|oz|ounces)?"
)
# A value outside these ranges, in every unit, is a code for a missing value, such as 0 or 99.
WEEK_RANGE, GRAM_RANGE = (20, 45), (200, 6500)
GRAMS_PER_UNIT = {"(lbs?|pounds)$": 453.592, "(oz|ounces)$": 28.3495}


def read_birth_data(
    cohort: pd.DataFrame, age_column: str | None = None, weight_column: str | None = None
) -> pd.DataFrame:
    """Return those of GESTATIONAL_AGE and BIRTH_WEIGHT that `cohort` has, with its index.

    Args:
        cohort: A row per image, with `patient`. A missing value is taken from the patient's
            other rows.
        age_column: A column to accept whatever its header. Likewise `weight_column`.
    """
    ages = _select_columns(cohort, AGE_HEADER, age_column)
    weights = _select_columns(cohort, WEIGHT_HEADER, weight_column)
    candidates = {
        GESTATIONAL_AGE: [_convert_to_weeks(ages[name]) for name in ages],
        BIRTH_WEIGHT: [_convert_to_grams(weights[name]) for name in weights],
    }
    data = pd.DataFrame(index=cohort.index)
    for name, columns in candidates.items():
        if any(column.count() for column in columns):
            data[name] = max(columns, key=pd.Series.count)
    for name in ages:  # completed weeks in one column, and the remaining days in another
        days = ages[name].dropna()
        is_remainder = re.search("d(ays?)?$", _normalize_header(name)) and days.between(0, 6).all()
        if is_remainder and GESTATIONAL_AGE in data:
            weeks = data[GESTATIONAL_AGE]
            data[GESTATIONAL_AGE] = weeks.mask(weeks % 1 == 0, weeks + ages[name].fillna(0) / 7)
    return data.fillna(data.groupby(cohort["patient"]).transform("first")) if data.size else data


def check_birth_columns(
    cohort: pd.DataFrame, age_column: str | None, weight_column: str | None
) -> None:
    """Raise `InputError` unless each column that is named has plausible values."""
    for setting, name, convert, expected in (
        ("gestational_age", age_column, _convert_to_weeks, "weeks or days"),
        ("birth_weight", weight_column, _convert_to_grams, "grams or kilograms"),
    ):
        if name is not None and not (name in cohort and convert(_to_numbers(cohort[name])).count()):
            raise InputError(
                f"evaluate.{setting}: expected a column with values in {expected}, among "
                f"{', '.join(cohort.columns)}; received {name!r}. Import other columns with --keep."
            )


def _select_columns(cohort: pd.DataFrame, pattern: str, name: str | None) -> pd.DataFrame:
    matches = [
        header
        for header in cohort
        if re.fullmatch(_strip_accents(pattern), _normalize_header(header))
    ]
    names = [name] if name in cohort else matches
    return pd.DataFrame({name: _to_numbers(cohort[name]) for name in names}, index=cohort.index)


def _normalize_header(header: object) -> str:
    return "".join(filter(str.isalpha, _strip_accents(str(header).casefold())))


def _strip_accents(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))


def _to_numbers(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column.astype(object), errors="coerce").astype(float)


def _convert_to_weeks(values: pd.Series) -> pd.Series:
    weeks = values.mask(values > WEEK_RANGE[1], values / 7)
    return weeks.where(weeks.between(*WEEK_RANGE))


def _convert_to_grams(values: pd.Series) -> pd.Series:
    header = _normalize_header(values.name)
    factors = [factor for unit, factor in GRAMS_PER_UNIT.items() if re.search(unit, header)]
    grams = values * factors[0] if factors else values.mask(values < GRAM_RANGE[0], values * 1000)
    return grams.where(grams.between(*GRAM_RANGE))
