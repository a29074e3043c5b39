-- Latency in buckets on a logarithmic scale.
-- $per_decade = 4 ~ {1..20}
select floor(log10(latency_ms) * $per_decade) as bucket, count(*) from events where latency_ms > 0 group by 1 order by 1
