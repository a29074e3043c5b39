-- The macros of the SQL functions. They are temporary, so they leave nothing in a database file.
-- The library fills in ${...} and runs each statement. Names that begin with md__ are internal.

-- What a UDF, which runs on a cursor, cannot see of the connection that calls it.
CREATE OR REPLACE TEMP MACRO md__caller() AS {
    'session': ${session}::BIGINT,
    'query': system.main.current_query(),
    'query_id': system.main.current_query_id(),
    'settings': ${settings},
    'temporary': (
        SELECT system.main.list(name) FROM (
            SELECT table_name AS name FROM system.main.duckdb_tables() WHERE temporary
            UNION ALL SELECT view_name FROM system.main.duckdb_views() WHERE temporary AND NOT internal
        )
    )
};

CREATE OR REPLACE TEMP MACRO md__name(md_text) AS '"' || system.main.replace(md_text, '"', '""') || '"';

-- Only a column answers to this. A bare name could also be a table's, or a function's such as user.
CREATE OR REPLACE TEMP MACRO md__column(md_text) AS 'COLUMNS([''' || system.main.replace(md_text, '''', '''''') || '''])';

-- A dotted name is one table's name, or a file's, if there is such a thing. Otherwise it is a qualified name.
CREATE OR REPLACE TEMP MACRO md__table(md_text) AS CASE
    WHEN NOT system.main.contains(md_text, '.') THEN md__name(md_text)
    WHEN system.main.starts_with(
        system.main.json_serialize_plan('FROM ' || md__name(md_text), optimize := false)::VARCHAR,
        '{"error":true,"error_type":"catalog"'
    ) THEN system.main.replace(md__name(md_text), '.', '"."')
    ELSE md__name(md_text)
END;

-- The query is only bound here, for its types. The UDF runs it.
CREATE OR REPLACE TEMP MACRO md_query(md_sql) AS TABLE
    SELECT unnest(cast_to_type(md_text, (SELECT system.main.struct_pack(*COLUMNS(*)) FROM query(md_sql) LIMIT 0)))
    FROM (SELECT unnest(${udf}_rows(md__caller(), md_sql)) AS md_text);

CREATE OR REPLACE TEMP MACRO md__reduce(md_function, md_table, md_column) AS (
    FROM md_query(
        'SELECT system.main.' || md_function || '(' || md__column(md_column) || ') AS value FROM ' || md__table(md_table)
    )
);

CREATE OR REPLACE TEMP MACRO md_sum(md_table, md_column) AS md__reduce('sum', md_table, md_column);

CREATE OR REPLACE TEMP MACRO md_avg(md_table, md_column) AS md__reduce('avg', md_table, md_column);

CREATE OR REPLACE TEMP MACRO md_min(md_table, md_column) AS md__reduce('min', md_table, md_column);

CREATE OR REPLACE TEMP MACRO md_max(md_table, md_column) AS md__reduce('max', md_table, md_column);

CREATE OR REPLACE TEMP MACRO md_count(md_table, md_column) AS md__reduce('count', md_table, md_column);

CREATE OR REPLACE TEMP MACRO md_group_by(md_table, md_key, md_value) AS TABLE FROM md_query(
    system.main.format(
        'SELECT key, count(v) AS count, sum(v) AS sum, min(v) AS min, max(v) AS max, avg(v) AS avg '
        || 'FROM (SELECT {}, {} FROM {}) AS t(key, v) GROUP BY 1',
        md__column(md_key), md__column(md_value), md__table(md_table)
    )
);

CREATE OR REPLACE TEMP MACRO md_pin(md_table) AS ${udf}_pin(md__caller(), md_table);

CREATE OR REPLACE TEMP MACRO md_unpin
    () AS ${udf}_unpin(md__caller(), NULL),
    (md_table) AS ${udf}_unpin(md__caller(), md_table);

CREATE OR REPLACE TEMP MACRO md_explain(md_sql) AS ${udf}_explain(md__caller(), md_sql);

CREATE OR REPLACE TEMP MACRO md_resident() AS TABLE
    SELECT unnest(md_text::${resident_type}) FROM (SELECT unnest(${udf}_listing(md__caller(), 'resident')) AS md_text);

CREATE OR REPLACE TEMP MACRO md_decisions() AS TABLE
    SELECT unnest(md_text::${decision_type}) FROM (SELECT unnest(${udf}_listing(md__caller(), 'decisions')) AS md_text);
