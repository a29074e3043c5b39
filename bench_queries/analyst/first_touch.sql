-- Revenue credited to the country in which each user was first seen.
select first_country, sum(revenue)
from (
    select revenue, first_value(country) over (partition by user_id order by ts, event_id) as first_country
    from events
    where user_id is not null
)
group by 1
order by 1
