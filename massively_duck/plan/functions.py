"""Which of DuckDB's scalar functions a plan may call.

A user's function looks just like a built-in one, in a plan and in `duckdb_functions()`, so the built-ins are listed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from massively_duck.plan.aggregates import ALIASES, KNOWN
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.names import quote_text

# Their value depends on their arguments and the caller's settings alone, and a bound call renders back to SQL.
_DETERMINISTIC = """
    !__postfix !~~ !~~* % & && * ** + - ->> / // <-> << <=> <@ >> @ @> ^ ^@ abs acos acosh add age array_cat
    array_concat array_contains array_cosine_distance array_cosine_similarity array_cross_product array_distance
    array_distinct array_dot_product array_extract array_grade_up array_has array_has_all array_has_any
    array_indexof array_inner_product array_intersect array_length array_negative_dot_product
    array_negative_inner_product array_position array_resize array_reverse_sort array_select array_slice array_sort
    array_to_json array_unique array_value array_where array_zip ascii asin asinh atan atan2 atanh bar base64 bin
    binom bit_count bit_length bit_position bitstring cardinality cbrt ceil ceiling century char_length
    character_length chr concat concat_ws contains cos cosh cot damerau_levenshtein date_diff date_part date_sub
    date_trunc datediff datepart datesub datetrunc day dayname dayofmonth dayofweek dayofyear decade decode degrees
    divide editdist3 element_at encode ends_with enum_code enum_first enum_last enum_range enum_range_boundary epoch
    epoch_ms epoch_ns epoch_us era even exp factorial flatten floor fmod format
    formatReadableDecimalSize formatReadableSize format_bytes from_base64 from_binary from_hex from_json
    from_json_strict gamma gcd generate_series get_bit grade_up greatest greatest_common_divisor hamming hash hex
    hour ilike_escape instr is_histogram_other_bin isfinite isinf isnan isodow isoyear jaccard jaro_similarity
    jaro_winkler_similarity json_array json_array_length json_contains json_deep_merge json_exists json_extract
    json_extract_path json_extract_path_text json_extract_string json_insert json_keys json_merge_patch
    json_merge_patch_diff json_normalize json_object json_pretty json_quote json_remove json_replace json_set
    json_strip_nulls json_structure json_transform json_transform_strict json_type json_valid json_value julian
    last_day lcase lcm least least_common_multiple left left_grapheme len length length_grapheme levenshtein lgamma
    like_escape list_aggr list_aggregate list_cat list_concat list_contains list_cosine_distance
    list_cosine_similarity list_distance list_distinct list_dot_product list_element list_extract list_grade_up
    list_has list_has_all list_has_any list_indexof list_inner_product list_intersect list_negative_dot_product
    list_negative_inner_product list_pack list_position list_resize list_reverse_sort list_select list_slice
    list_sort list_unique list_value list_where list_zip ln log log10 log2 lower lpad ltrim make_date make_time
    make_timestamp make_timestamp_ms make_timestamp_ns make_timestamptz map map_concat map_contains map_entries
    map_extract map_extract_value map_from_entries map_keys map_values md5 md5_number microsecond millennium
    millisecond minute mismatches mod month monthname multiply nanosecond nextafter nfc_normalize
    normalized_interval not_ilike_escape not_like_escape octet_length ord overlay parse_dirname parse_dirpath
    parse_filename parse_formatted_bytes parse_path path_join pi position pow power prefix printf quarter radians
    range regexp_escape regexp_extract regexp_extract_all regexp_full_match regexp_matches regexp_replace
    regexp_split_to_array repeat replace reverse right right_grapheme round round_even roundbankers row row_to_json
    rpad rtrim second set_bit sha1 sha256 sign signbit sin sinh split sqrt starts_with str_split str_split_regex
    strftime string_split string_split_regex string_to_array strip_accents strlen strpos strptime struct_concat
    struct_contains struct_extract struct_extract_at struct_has struct_indexof struct_keys struct_pack
    struct_position struct_values substr substring substring_grapheme subtract suffix tan tanh time_bucket
    timetz_byte_comparable timezone timezone_hour timezone_minute to_base to_base64 to_binary to_centuries to_days
    to_decades to_hex to_hours to_json to_microseconds to_millennia to_milliseconds to_minutes to_months to_quarters
    to_seconds to_timestamp to_weeks to_years translate trim trunc try_strptime ucase unbin unhex unicode
    union_extract union_tag unpivot_list upper url_decode url_encode uuid_extract_timestamp uuid_extract_version
    version week weekday weekofyear
    xor year yearweek | || ~ ~~ ~~* ~~~
"""
DETERMINISTIC = frozenset(_DETERMINISTIC.split())

_CLOCKS = """
    now today current_date current_localtime current_localtimestamp get_current_time get_current_timestamp
    transaction_timestamp
"""
CLOCKS = frozenset(_CLOCKS.split())

# Volatile, but they leave nothing behind.
RANDOM = frozenset({"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"})

# Those of DuckDB's lambda functions that call it once for each element.
TAKE_A_LAMBDA = frozenset(
    {"apply", "array_apply", "array_transform", "list_apply", "list_transform", "filter", "array_filter", "list_filter"}
)

# DuckDB calls these consistent, yet they tell how their argument was computed.
_INTROSPECTIVE = frozenset({"alias", "stats", "vector_type"})

_SPELLINGS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "//": "divide",
    "%": "mod",
    "abs": "@",
    "ceil": "ceiling",
    "date_diff": "datediff",
    "date_part": "datepart",
    "date_trunc": "datetrunc",
    "day": "dayofmonth",
    "dayofweek": "weekday",
    "length": "len char_length character_length",
    "list_value": "unpivot_list",
    "lower": "lcase",
    "pow": "power ** ^",
    "prefix": "starts_with ^@",
    "substring": "substr",
    "suffix": "ends_with",
    "upper": "ucase",
    "week": "weekofyear",
}
CANONICAL = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases.split()}

AGGREGATES = frozenset({*KNOWN, *ALIASES})
# Every name to which planning gives a meaning.
BUILT_IN = DETERMINISTIC | CLOCKS | RANDOM | TAKE_A_LAMBDA | AGGREGATES

MOST_STABILITIES = 1024

# A function's overloads, in DuckDB's words.
Signatures = frozenset[str]


def spellings_of(name: str) -> set[str]:
    """The name that a function was called by, and the one that a plan would call it by."""
    return {name, CANONICAL.get(name) or ALIASES.get(name, name)}


def unplanned(name: str) -> NotAccelerated:
    return NotAccelerated(
        "unsupported_function", f"The function {name}() is not a deterministic built-in, and cannot be planned here."
    )


@dataclass(frozen=True, slots=True)
class FunctionCatalog:
    """One for each database. A plan is made under a copy, whose `overloaded` has the names that are not built in."""

    overloaded: Mapping[str, Signatures] = field(default_factory=dict)
    _repeatable: dict[tuple[str, Signatures | None], bool] = field(default_factory=dict)

    def forget(self) -> None:
        """To be called when the user has created a function, which may take the place of another."""
        self._repeatable.clear()

    def is_overloaded(self, name: str) -> bool:
        return not self.overloaded.keys().isdisjoint(spellings_of(name.lower()))

    def canonical(self, name: str) -> str | None:
        """The one name by which plans call this function; None if it is not known to be deterministic."""
        if self.is_overloaded(name) or not (name in DETERMINISTIC or name in CLOCKS):
            return None
        return CANONICAL.get(name, name)

    def require_built_in_aggregates(self) -> None:
        for name in sorted(AGGREGATES.intersection(self.overloaded)):
            raise NotAccelerated("unsupported_aggregate", f"An extension has overloaded the aggregate {name}().")

    def require_repeatable(self, name: str, evaluator: Evaluator) -> None:
        """Declines a function that may have side effects, since the rest of a query can be run more than once."""
        key = name.lower()
        if key in RANDOM | TAKE_A_LAMBDA and key not in self.overloaded:
            return
        repeatable = self._repeatable.get((key, self.overloaded.get(key)))
        if repeatable is None:
            if len(self._repeatable) >= MOST_STABILITIES:
                self.forget()
            listed = f"system.main.duckdb_functions() WHERE system.main.lower(function_name) = {quote_text(key)}"
            row = evaluator.evaluate(f"(SELECT system.main.max(stability) FROM {listed}) AS c0")
            # Of the three stabilities, this is the least.
            repeatable = self._repeatable[key, self.overloaded.get(key)] = row.column(0)[0].as_py() == "CONSISTENT"
        if not repeatable or key in _INTROSPECTIVE:
            raise NotAccelerated(
                "unsupported_function", f"The function {name}() may have side effects or depend on the statement."
            )
