-- Parts and supplier relationship.
-- $brand: Brand#45 | Brand#11 | Brand#32 | Brand#54
-- $type: MEDIUM POLISHED | SMALL BRUSHED | ECONOMY PLATED | STANDARD ANODIZED
-- $sizes: 49, 14, 23, 45, 19, 3, 36, 9 | 1, 7, 12, 18, 26, 33, 41, 50 | 5, 48, 22, 10, 31, 16, 39, 2 | 44, 8, 29, 13, 37, 20, 6, 25
select p_brand, p_type, p_size, count(distinct ps_suppkey) as supplier_cnt
from partsupp, part
where p_partkey = ps_partkey
    and p_brand <> '$brand'
    and p_type not like '$type%'
    and p_size in ($sizes)
    and ps_suppkey not in (select s_suppkey from supplier where s_comment like '%Customer%Complaints%')
group by p_brand, p_type, p_size
order by supplier_cnt desc, p_brand, p_type, p_size
