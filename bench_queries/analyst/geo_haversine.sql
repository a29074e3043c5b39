-- Events within some kilometres of a point.
-- $lat = 40.7 ~ {30.0..50.0}
-- $west = 74 ~ {70..110}
-- $km = 500 ~ {100..900}
select count(*)
from events
where 12742 * asin(sqrt(
    pow(sin(radians(lat - $lat) / 2), 2)
    + cos(radians($lat)) * cos(radians(lat)) * pow(sin(radians(lon + $west) / 2), 2)
)) < $km
