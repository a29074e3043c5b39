-- Latency in buckets of one width.
-- $width = 50 ~ {10..200}
select floor(latency_ms / $width) * $width b, count(*) from events group by 1 order by 1
