-- The busiest Web Mercator tiles.
-- $zoom = 8 ~ {3..12}
-- $n = 20 ~ {5..100}
select
    floor((lon + 180) / 360 * pow(2, $zoom))::int as x,
    floor((1 - ln(tan(radians(lat)) + 1 / cos(radians(lat))) / pi()) / 2 * pow(2, $zoom))::int as y,
    count(*) as n
from events
group by all
order by n desc, x, y
limit $n
