-- Latency by the fields of a struct.
select device.os, device.version, count(*), avg(latency_ms) from events group by all order by 1, 2
