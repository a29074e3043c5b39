-- Median and tail time on page.
-- $tail: 0.95 | 0.9 | 0.99 | 0.75
select browser, median(duration_ms), quantile_cont(duration_ms, $tail) as tail
from clicks
group by browser
order by browser
