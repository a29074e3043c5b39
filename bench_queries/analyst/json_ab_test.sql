-- An A/B test whose arm is in a JSON column.
select props ->> 'variant' v, avg((props ->> 'depth')::int), avg((event_type = 'purchase')::int)
from events
group by 1
order by 1
